"""Everything that is stored or sent, as msgspec records."""
