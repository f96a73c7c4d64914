"""The rules for versions, aliases, promotion, holds, rollback and retraining."""
