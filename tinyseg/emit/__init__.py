"""From a plan and templates to the files of a firmware project."""
