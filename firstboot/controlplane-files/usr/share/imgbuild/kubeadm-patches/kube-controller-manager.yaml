# On a machine that is short of CPU, a restart only adds to the load, so a slow answer is borne
# for five minutes.
spec:
  containers:
    - name: kube-controller-manager
      livenessProbe: {periodSeconds: 20, failureThreshold: 15}
