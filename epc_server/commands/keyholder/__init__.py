from fleetlink.io.cli import Commands

command = Commands(__name__, name="keyholder", help="The other party that masked updates need.")
