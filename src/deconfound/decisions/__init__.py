"""From an effect to a decision: how it varies, whom to treat, and what a change of dose would do."""
