"""What people read: the terminal's output, the HTML report and the model card."""
