title: Do the supernova surveys agree?
author: the snutils developers
copyright: "2027"
only_build_toc_files: true
exclude_patterns: [".*", _build, benchmarks, data, snutils, tests]

# book/execute.py runs the notebooks: Jupyter Book's own cache would miss a change in snutils.
execute:
  execute_notebooks: "off"

bibtex_bibfiles: [book/references.bib]

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

html:
  home_page_in_navbar: true

launch_buttons:
  notebook_interface: jupyterlab

sphinx:
  extra_extensions: [sphinx-mathjax-offline, sphinx.ext.autodoc, sphinx.ext.napoleon]
  local_extensions: {source_scripts: book}
  config:
    html_title: Do the supernova surveys agree?
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_js_files: [book.js]
    bibtex_reference_style: author_year
    bibtex_default_style: plain
    myst_heading_anchors: 3
    autodoc_typehints: none
    # The reference page of the light curves must build on Python 3.15 too, where sncosmo is not installed.
    autodoc_mock_imports: [sncosmo]
    autodoc_member_order: bysource
    # A name in backticks in a docstring is a link if the book describes it, and code if not.
    default_role: py:obj
    # Otherwise attributes that share a line, as in "alpha, beta : float", are read as a type and a name.
    napoleon_custom_sections: [[Attributes, params_style]]
    # Computed sentences hold maths, which plain CommonMark would not render.
    nb_render_markdown_format: myst
    # The default loads two scripts from a CDN.
    nb_ipywidgets_js: {}
