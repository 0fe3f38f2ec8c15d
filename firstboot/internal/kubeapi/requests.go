package kubeapi

import (
	"context"
	"encoding/json"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"imgbuild/pkg/nodeconfig"
)

// IsMissingOrForbidden reports whether an object is absent or forbidden, which no retry soon changes.
func IsMissingOrForbidden(err error) bool {
	return apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
}

// ConfigMap returns the data of a ConfigMap.
func (c *Client) ConfigMap(ctx context.Context, namespace, name string) (map[string]string, error) {
	var configMap struct {
		Data map[string]string `json:"data"`
	}
	err := c.do(ctx, c.rest.Get().AbsPath("/api/v1/namespaces", namespace, "configmaps", name), &configMap)
	return configMap.Data, err
}

// Secret returns the data of a Secret.
func (c *Client) Secret(ctx context.Context, namespace, name string) (map[string][]byte, error) {
	var secret struct {
		Data map[string][]byte `json:"data"`
	}
	err := c.do(ctx, c.rest.Get().AbsPath("/api/v1/namespaces", namespace, "secrets", name), &secret)
	return secret.Data, err
}

// ServiceIP returns the cluster address of a Service.
func (c *Client) ServiceIP(ctx context.Context, namespace, name string) (string, error) {
	var service struct {
		Spec struct {
			ClusterIP string `json:"clusterIP"`
		} `json:"spec"`
	}
	err := c.do(ctx, c.rest.Get().AbsPath("/api/v1/namespaces", namespace, "services", name), &service)
	return service.Spec.ClusterIP, err
}

const csrReview = `{"apiVersion":"authorization.k8s.io/v1","kind":"SelfSubjectAccessReview","spec":{"resourceAttributes":
	{"verb":"create","group":"certificates.k8s.io","resource":"certificatesigningrequests"}}}`

// MayRequestCertificate reports whether the user may do what TLS bootstrapping takes.
func (c *Client) MayRequestCertificate(ctx context.Context) (bool, error) {
	var review struct {
		Status struct {
			Allowed bool `json:"allowed"`
		} `json:"status"`
	}
	err := c.do(ctx, c.rest.Post().AbsPath("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews").
		SetHeader("Content-Type", "application/json").Body([]byte(csrReview)), &review)
	return review.Status.Allowed, err
}

// Node is the part of a Node that the agent reads.
type Node struct {
	Metadata struct {
		Labels      map[string]string `json:"labels"`
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		PodCIDRs      []string           `json:"podCIDRs"`
		Taints        []nodeconfig.Taint `json:"taints"`
		Unschedulable bool               `json:"unschedulable,omitempty"`
	} `json:"spec"`
	Status struct {
		Conditions []Condition `json:"conditions"`
		NodeInfo   struct {
			BootID    string `json:"bootID"`
			MachineID string `json:"machineID"`
		} `json:"nodeInfo"`
	} `json:"status"`
}

// Condition is one of a Node's conditions.
type Condition struct {
	Type    string `json:"type"`
	Status  string `json:"status"`
	Message string `json:"message"`
}

// Ready returns the Ready condition, which is empty until the kubelet has reported.
func (n *Node) Ready() Condition {
	for _, condition := range n.Status.Conditions {
		if condition.Type == "Ready" {
			return condition
		}
	}
	return Condition{}
}

// Node returns a Node, or nil if there is none of that name.
func (c *Client) Node(ctx context.Context, name string) (*Node, error) {
	var node Node
	err := c.do(ctx, c.rest.Get().AbsPath("/api/v1/nodes", name), &node)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return &node, err
}

// Metadata is a change to labels and annotations. A nil value removes its key, and keys
// that are not named stay as they are.
type Metadata struct {
	Labels      map[string]*string `json:"labels,omitempty"`
	Annotations map[string]*string `json:"annotations,omitempty"`
}

// PatchNode makes the change in one request.
func (c *Client) PatchNode(ctx context.Context, name string, change Metadata) error {
	patch, err := json.Marshal(map[string]Metadata{"metadata": change})
	if err != nil {
		return err
	}
	return c.do(ctx, c.rest.Patch(types.MergePatchType).AbsPath("/api/v1/nodes", name).Body(patch), &Node{})
}

type event struct {
	Metadata struct {
		GenerateName string `json:"generateName"`
	} `json:"metadata"`
	About struct {
		Kind string `json:"kind"`
		Name string `json:"name"`
		UID  string `json:"uid"`
	} `json:"involvedObject"`
	Source struct {
		Component string `json:"component"`
		Host      string `json:"host"`
	} `json:"source"`
	Type    string      `json:"type"`
	Reason  string      `json:"reason"`
	Message string      `json:"message"`
	Count   int         `json:"count"`
	First   metav1.Time `json:"firstTimestamp"`
	Last    metav1.Time `json:"lastTimestamp"`
}

// Warn adds an event to a Node.
func (c *Client) Warn(ctx context.Context, node, reason, message string, at time.Time) error {
	e := event{Type: "Warning", Reason: reason, Message: message, Count: 1, First: metav1.NewTime(at), Last: metav1.NewTime(at)}
	// As the kubelet does, which has events before its Node has a UID. kubectl looks for both.
	e.About.Kind, e.About.Name, e.About.UID = "Node", node, node
	e.Metadata.GenerateName, e.Source.Component, e.Source.Host = node+"-", "imgbuild-firstboot", node
	return c.Create(ctx, "/api/v1/namespaces/default/events", e)
}
