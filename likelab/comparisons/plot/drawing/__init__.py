"""What all plots draw with: panels, marks, colours and text."""
