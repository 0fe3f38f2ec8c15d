# A namespace's own pod-security.kubernetes.io labels win over these defaults.
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: PodSecurity
    configuration:
      apiVersion: pod-security.admission.config.k8s.io/v1
      kind: PodSecurityConfiguration
      defaults: {enforce: %[1]q, warn: %[2]q}
      exemptions: {namespaces: [kube-system]}
