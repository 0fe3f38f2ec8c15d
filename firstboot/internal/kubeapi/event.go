package kubeapi

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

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
