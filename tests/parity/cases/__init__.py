"""What is compared with the peers. It imports none of them, so the ordinary tests use it too."""
