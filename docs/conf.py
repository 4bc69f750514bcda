"""Sphinx's settings. The build uses no network."""

import gc
import os
import sys
from importlib.metadata import version as installed_version
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))  # For gallery_hooks.
gc.set_threshold(100_000)  # Each collection walks through all that torch and the pages define.

project = "skood"
release = installed_version("skood")
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_templates"]

# Links to headings are written as a git host reads them.
myst_heading_anchors = 4

# The reference lists each module's `__all__`, and leaves out what scikit-learn documents.
autosummary_ignore_module_all = False
autosummary_context = {
    "shown_methods": ["fit", "transform", "predict", "predict_proba", "predict_log_proba", "export"]
}
autodoc_typehints = "none"
default_role = "literal"
numpydoc_show_class_members = False
smartquotes = False  # Docstrings quote Python strings.
toc_object_entries_show_parents = "hide"

has_diabetes = Path(os.environ.get("SKOOD_DATA", ""), "diabetes130").is_dir()
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    # Without its data, this example is shown but not run.
    "filename_pattern": r"\.py$" if has_diabetes else r"(?<!readmission)\.py$",
    "ignore_pattern": r"tables\.py$",  # It needs data that skood does not ship.
    "within_subsection_order": "FileNameSortKey",
    "reset_argv": "gallery_hooks.arguments",
    "reset_modules": ("matplotlib", "gallery_hooks.isolate"),
    "reset_modules_order": "both",
    "abort_on_example_error": True,
    "download_all_examples": False,
    "remove_config_comments": True,
    "write_computation_times": False,
}

html_theme = "pydata_sphinx_theme"
html_title = f"skood {release}"
html_static_path = ["_static"]
html_css_files = ["skood.css"]
html_sidebars = {"**": ["pages"]}
html_theme_options = {"navbar_center": [], "secondary_sidebar_items": ["page-toc"]}
html_show_copyright = html_copy_source = False
