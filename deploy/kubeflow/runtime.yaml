# A runtime for Kubeflow Trainer 2, under which a PyTorch TrainJob runs on muster-run.
# The job's image needs the muster-rendezvous wheel. See docs/clusters.md.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata:
  name: muster
  labels:
    trainer.kubeflow.org/framework: torch
spec:
  mlPolicy:
    numNodes: 1
    # This makes Trainer set PET_NNODES, PET_NPROC_PER_NODE, PET_NODE_RANK, PET_MASTER_ADDR and
    # PET_MASTER_PORT, which muster-run reads as torchrun does.
    torch: {}
  template:
    spec:
      # The store is in the first pod, so the loss of a pod starts all of them anew. So does any
      # other failure: no exit code tells it from a dead machine, whose survivors exit with 1 too.
      failurePolicy:
        maxRestarts: 3
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              backoffLimit: 0
              template:
                spec:
                  restartPolicy: Never
                  # Workers get 30 s to save, and the launcher needs a moment after them.
                  terminationGracePeriodSeconds: 40
                  # A Service named muster would otherwise add variables that start with MUSTER_.
                  enableServiceLinks: false
                  containers:
                    - name: node
                      # For TrainJobs that name no image.
                      image: registry.example/trainer
                      env:
                        # A TrainJob's command replaces the runtime's, and mostly calls torchrun.
                        # With these two, torchrun becomes muster-run.
                        - {name: PET_RDZV_BACKEND, value: muster}
                        - {name: MUSTER_REPLACE_TORCHRUN, value: "1"}
                        # After a worker's failure, all workers start again in their pods.
                        - {name: PET_MAX_RESTARTS, value: "3"}
                        - name: TRAINJOB_NAMESPACE
                          valueFrom:
                            fieldRef:
                              fieldPath: metadata.namespace
                        - name: TRAINJOB_NAME
                          valueFrom:
                            fieldRef:
                              fieldPath: metadata.labels['jobset.sigs.k8s.io/jobset-name']
                        - {name: MUSTER_JOB, value: $(TRAINJOB_NAMESPACE).$(TRAINJOB_NAME)}
                        # Pods of another Job never join these, even under the same name.
                        - name: MUSTER_SCHEDULER_JOB
                          valueFrom:
                            fieldRef:
                              fieldPath: metadata.labels['batch.kubernetes.io/controller-uid']
                        # At a standing store, the pods of a restart take over at once.
                        - name: MUSTER_ATTEMPT
                          valueFrom:
                            fieldRef:
                              fieldPath: metadata.labels['jobset.sigs.k8s.io/restart-attempt']
                      terminationMessagePolicy: FallbackToLogsOnError
                      volumeMounts:
                        - {name: shared-memory, mountPath: /dev/shm}
                  volumes:
                    # NCCL needs more than a container's 64 MiB.
                    - name: shared-memory
                      emptyDir: {medium: Memory}
