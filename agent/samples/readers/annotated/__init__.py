"""Camera frames whose masks, boxes or values lie in other files."""
