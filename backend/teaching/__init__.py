"""Model-free learning from the operator: corrections, taught poses and playbooks."""
