apiVersion: v2
name: muster
description: Muster's store, where the workers of distributed training jobs meet
version: 2.0.0
appVersion: 2.0.0
kubeVersion: ">=1.27.0-0"
