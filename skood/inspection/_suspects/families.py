"""Families of English words that often should not decide a label, and words that say nothing."""

FAMILIES = {
    "gender words": """
        he him his himself she her hers herself mr mrs ms mx sir madam man men woman women male
        males female females boy boys girl girls gentleman gentlemen lady ladies
    """,
    "identity words": """
        race races racial ethnic ethnicity black blacks white whites caucasian caucasians african
        africans asian asians arab arabs hispanic hispanics latino latinos latina mexican mexicans
        indian indians chinese indigenous aboriginal roma immigrant immigrants migrant migrants
        refugee refugees foreigner foreigners religion christian christians christianity catholic
        catholics protestant protestants mormon mormons jew jews jewish judaism muslim muslims islam
        islamic hindu hindus sikh sikhs buddhist buddhists atheist atheists gay gays lesbian
        lesbians bisexual homosexual homosexuals homosexuality heterosexual queer lgbt lgbtq
        transgender nonbinary disabled disability deaf autistic
    """,
    "negations": """
        no not never none nobody nothing nowhere neither nor without cannot can't don't doesn't
        didn't isn't aren't wasn't weren't won't wouldn't couldn't shouldn't hasn't haven't hadn't
    """,
}

# These follow a text's length and style, and a person can make nothing of them alone.
FILLERS = """
    a an the of in on at to for from by with as and or is are was were be been has have had that
    this it s also . , '
"""
