"""What counts alone catch, what they wrongly fail, and what they cost."""
