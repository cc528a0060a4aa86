"""A board's end of the bench: an ordinary agent in a throwaway folder, whose links lead down one cable."""
