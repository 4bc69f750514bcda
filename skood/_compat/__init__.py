"""All that exists only so that what earlier releases stored still opens."""
