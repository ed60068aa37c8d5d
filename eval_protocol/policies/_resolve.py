from eval_protocol.models import CompletionParams
from eval_protocol.policies._policy import Policy


def create_policy(completion_params: CompletionParams) -> Policy:
    raise NotImplementedError
