"""From pairs of prompts to edges and circuits."""
