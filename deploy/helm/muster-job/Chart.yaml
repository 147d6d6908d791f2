apiVersion: v2
name: muster-job
description: A training job under muster-run, as an Indexed Job with a pod for each node
version: 2.0.0
kubeVersion: ">=1.27.0-0"
