"""The record: which receipts were counted in each version, as a hash chain that public keys can check."""
