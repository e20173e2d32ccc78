"""The text summary and the HTML reports. They render metrics and call no model."""
