# On a machine that is short of CPU, a restart only adds to the load, so a slow answer is borne
# for five minutes. Nothing acts on readiness, which kubeadm would probe every second.
spec:
  containers:
    - name: etcd
      livenessProbe: {periodSeconds: 20, failureThreshold: 15}
      readinessProbe: {periodSeconds: 10}
