"""Migrations of stored records from earlier format versions."""
