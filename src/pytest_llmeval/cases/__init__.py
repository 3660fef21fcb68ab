"""Cases, dataset files, their versions and sampling."""
