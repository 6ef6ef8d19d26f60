from support.built_ins import only_built_ins

_built_ins = only_built_ins("_skills", "sub_agent.py", "skill_manager.py")
