package controlplane

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/firstboot/internal/kubeapi"
	"imgbuild/internal/api/clusterstate"
)

// readFoundings returns the foundings whose nodes the cluster takes. It first adds those in
// replaced: an operator who has restored over a founding wants its nodes to follow.
func readFoundings(ctx context.Context, client *kubeapi.Client, replaced []string) ([]string, error) {
	var kubeSystem metav1.PartialObjectMetadata
	if err := client.Get(ctx, clusterstate.FoundingPath, &kubeSystem); err != nil {
		return nil, err
	}
	stored := clusterstate.Foundings(kubeSystem.ObjectMeta)
	all := union(stored, replaced)
	if len(all) == len(stored) {
		return all, nil
	}
	var change metav1.PartialObjectMetadata
	change.Annotations = map[string]string{clusterstate.ReplacedAnnotation: strings.Join(all[1:], ",")}
	patch, err := json.Marshal(change)
	if err != nil {
		return nil, err
	}
	return all, client.Patch(ctx, clusterstate.FoundingPath, patch)
}

// union returns first, and then what only second has.
func union(first, second []string) []string {
	all := slices.Clone(first)
	for _, item := range second {
		if !slices.Contains(all, item) {
			all = append(all, item)
		}
	}
	return all
}
