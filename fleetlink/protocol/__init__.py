"""What cars and the EPC say to each other, and the parts that both their cores are built from."""
