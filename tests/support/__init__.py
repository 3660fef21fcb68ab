"""What the tests share: a scratch project, and a simulated endpoint on loopback."""
