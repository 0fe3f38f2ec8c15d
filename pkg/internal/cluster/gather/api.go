package gather

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"imgbuild/internal/kube/kubeclient"
	"imgbuild/internal/text/problem"
	"imgbuild/internal/text/scrub"
)

// How much of the pods' logs is taken.
const (
	maxLogs     = 1000
	logLines    = 2000
	maxLogBytes = 1 << 20
	pageSize    = 200
	// maxSecretSize bounds a value to search the logs for.
	maxSecretSize = 16 << 10
)

// pod leaves out the spec and the annotations, where arguments and variables may be secret.
type pod struct {
	Namespace string           `json:"namespace"`
	Name      string           `json:"name"`
	Node      string           `json:"node,omitempty"`
	Status    corev1.PodStatus `json:"status"`
}

// askAPI reports whether the API server answers.
func (c *collector) askAPI(ctx context.Context, kube *kubeclient.Client, nodes []string) bool {
	list, err := kube.Pods("").List(ctx, metav1.ListOptions{})
	if err != nil {
		c.miss("the API", err)
		return false
	}
	secretsErr := c.learnSecrets(ctx, kube)
	if secretsErr != nil {
		c.miss("pod logs outside kube-system, as the Secrets to take out of them are unknown", secretsErr)
	}
	// The cluster's own pods go first, in case there are too many.
	slices.SortStableFunc(list.Items, func(a, b corev1.Pod) int { return rank(a) - rank(b) })
	var pods []pod
	var logs int
	for _, p := range list.Items {
		pods = append(pods, pod{p.Namespace, p.Name, p.Spec.NodeName, p.Status})
		if len(nodes) > 0 && !slices.Contains(nodes, p.Spec.NodeName) || secretsErr != nil && rank(p) > 0 {
			continue
		}
		for _, container := range slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses) {
			logs++
			if logs <= maxLogs {
				c.fetchLogs(ctx, kube, p, container)
			}
		}
	}
	if logs > maxLogs {
		c.miss("pod logs", problem.Errorf("only %d of %d containers were taken", maxLogs, logs).WithRemedy("name the nodes of interest"))
	}
	c.fetch(ctx, "api/pods.json", func(context.Context) ([]byte, error) { return indented(pods, nil) })
	c.fetch(ctx, "api/nodes.json", func(ctx context.Context) ([]byte, error) {
		return indented(kube.Nodes().List(ctx, metav1.ListOptions{}))
	})
	c.fetch(ctx, "api/events.json", func(ctx context.Context) ([]byte, error) {
		return indented(kube.Events().List(ctx, metav1.ListOptions{}))
	})
	c.fetch(ctx, "api/csrs.json", func(ctx context.Context) ([]byte, error) {
		return indented(kube.CSRs().List(ctx, metav1.ListOptions{}))
	})
	return true
}

func rank(p corev1.Pod) int {
	if p.Namespace == metav1.NamespaceSystem {
		return 0
	}
	return 1
}

func indented[T any](value T, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	return json.MarshalIndent(value, "", " ")
}

func (c *collector) fetchLogs(ctx context.Context, kube *kubeclient.Client, p corev1.Pod, container corev1.ContainerStatus) {
	for suffix, previous := range map[string]bool{".log": false, ".previous.log": true} {
		if previous && container.RestartCount == 0 || !previous && container.State.Waiting != nil {
			continue
		}
		c.fetch(ctx, fmt.Sprintf("pods/%s/%s/%s%s", p.Namespace, p.Name, container.Name, suffix), func(ctx context.Context) ([]byte, error) {
			return kube.REST().Get().Namespace(p.Namespace).Resource("pods").Name(p.Name).SubResource("log").Param("container", container.Name).
				Param("previous", strconv.FormatBool(previous)).Param("tailLines", strconv.Itoa(logLines)).Param("limitBytes", strconv.Itoa(maxLogBytes)).DoRaw(ctx)
		})
	}
}

func (c *collector) learnSecrets(ctx context.Context, kube *kubeclient.Client) error {
	var values [][]byte
	for page := (metav1.ListOptions{Limit: pageSize}); ; {
		list, err := kube.Secrets("").List(ctx, page)
		if err != nil {
			return err
		}
		for _, secret := range list.Items {
			for key, value := range secret.Data {
				// The other keys of a token are its public ID, its groups and its end.
				if (secret.Type != corev1.SecretTypeBootstrapToken || key == "token-secret") && len(value) <= maxSecretSize {
					values = append(values, value)
				}
			}
		}
		page.Continue = list.Continue
		if page.Continue == "" {
			c.scrubber = scrub.New(values)
			return nil
		}
	}
}
