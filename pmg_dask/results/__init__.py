"""What has been computed: gathered in memory, and saved in a folder."""
