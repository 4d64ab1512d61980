"""What the offline pages share: templates, styles, a paged gallery and its thumbnails."""
