"""The offline HTML pages: the report and the review page."""
