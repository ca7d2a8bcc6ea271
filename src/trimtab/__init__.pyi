# The public names. Type checkers read this file, and `__init__.py` loads each name on first use.

from . import encoders as encoders
from . import envs as envs
from . import export as export
from . import extend as extend
from . import schedules as schedules
from . import spaces as spaces
from .agent.agent import Agent as Agent
from .agent.policy import Policy as Policy
from .algorithms.a2c import A2C as A2C
from .algorithms.a2c import Reinforce as Reinforce
from .algorithms.bandits import UCB as UCB
from .algorithms.bandits import EpsilonGreedy as EpsilonGreedy
from .algorithms.bandits import GradientBandit as GradientBandit
from .algorithms.bandits import Thompson as Thompson
from .algorithms.base import Algorithm as Algorithm
from .algorithms.dqn import DQN as DQN
from .algorithms.optimizer import Optimizer as Optimizer
from .algorithms.pdqn import PDQN as PDQN
from .algorithms.ppo import PPO as PPO
from .algorithms.sac import SAC as SAC
from .algorithms.sgi import SGI as SGI
from .algorithms.tabular import ExpectedSarsa as ExpectedSarsa
from .algorithms.tabular import QLearning as QLearning
from .algorithms.tabular import Sarsa as Sarsa
from .algorithms.td3 import DDPG as DDPG
from .algorithms.td3 import TD3 as TD3
from .data.audit import Audit as Audit
from .data.audit import audit as audit
from .data.store import Store as Store
from .envs.adapters import with_action_mask as with_action_mask
from .envs.jax_env import JaxEnv as JaxEnv
from .errors import CheckpointError as CheckpointError
from .errors import ConfigError as ConfigError
from .errors import ContractError as ContractError
from .errors import DivergedError as DivergedError
from .errors import TrimtabError as TrimtabError
from .errors import TrimtabWarning as TrimtabWarning
from .pretraining import pretrain as pretrain
from .runs import Evaluation as Evaluation
from .runs import Report as Report
from .runs import evaluate as evaluate
from .runs import run as run
from .runs import train as train
from .team.team import Team as Team

__version__: str
