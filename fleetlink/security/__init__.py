"""Keys, signatures and enrolment, and what must be kept out of texts."""
