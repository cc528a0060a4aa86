"""The keyholder, which another party runs. It gives the EPC a group's masks, added up, and only once."""
