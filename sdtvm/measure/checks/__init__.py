"""What a candidate must get right before its time counts. Only these modules know an operator."""
