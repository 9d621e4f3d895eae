"""Will it fit: memory estimates, deployment budgets, and the choice of formats within a limit."""
