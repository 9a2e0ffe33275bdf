"""The public audio that the bundled log-max model learns from. jaxhmm/data/CREDITS.md has its authors and licences."""
