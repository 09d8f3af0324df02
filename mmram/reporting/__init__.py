"""Result schemas and their output formats: terminal text, CSV, HTML and the journal."""
