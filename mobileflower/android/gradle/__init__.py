"""Reading and adding to a project's Gradle files."""
