"""What the public functions return: plain values, which import no engine."""
