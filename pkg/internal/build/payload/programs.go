package payload

import (
	"slices"

	"imgbuild/pkg/blueprint"
	"imgbuild/pkg/nodeconfig"
)

// KubernetesPrograms names those in a role's OS, on the host or in a container image.
func KubernetesPrograms(role nodeconfig.Role, bp *blueprint.Blueprint) []string {
	return slices.Concat(programsOnHost(role, bp), staticPodPrograms[role], []string{"kube-proxy"})
}

func programsOnHost(role nodeconfig.Role, bp *blueprint.Blueprint) []string {
	if bp.Kubernetes.Kubeadm {
		role = nodeconfig.ControlPlane
	}
	return hostPrograms[role]
}
