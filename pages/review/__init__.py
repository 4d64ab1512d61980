"""`cap review`: one offline page to check and correct captions."""
