"""The author's own tables: `ambient.database`, `@transaction` and migrations."""
