"""What a device is (small protocols), and the real devices."""
