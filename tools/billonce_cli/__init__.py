"""The `billonce` command and the HTML report."""
