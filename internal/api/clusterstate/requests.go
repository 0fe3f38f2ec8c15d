package clusterstate

import (
	"encoding/json"
	"time"
)

// PowerAnnotation, on a Node, holds a PowerOrder. The agent removes it when the node is back.
const PowerAnnotation = "imgbuild/power"

// PowerOrder has a node restart, or switch itself off.
type PowerOrder struct {
	Off bool `json:"off,omitempty"`
	// BootID is that of the boot which is to end. An order is never carried out twice.
	BootID string `json:"bootID"`
	// Uncordon opens the node to pods when it is Ready again.
	Uncordon bool `json:"uncordon,omitempty"`
	// The agent answers with Accepted, or with a sentence in Refusal.
	Accepted bool   `json:"accepted,omitempty"`
	Refusal  string `json:"refusal,omitempty"`
}

// String returns the annotation's value.
func (o PowerOrder) String() string {
	text, _ := json.Marshal(o) // The type holds nothing that could fail.
	return string(text)
}

// PowerOrderIn returns the order among a Node's annotations.
func PowerOrderIn(annotations map[string]string) (order PowerOrder, found bool) {
	err := json.Unmarshal([]byte(annotations[PowerAnnotation]), &order)
	return order, err == nil
}

// An operator asks for a journal with the annotation LogsAnnotationPrefix + ID. The agent writes it to the file ID in
// /var/log/LogsFolder, which the kubelet serves to those who may read a node's logs. The kubelet's own query would
// leave out the kernel, take only four units and not follow.
const (
	LogsAnnotationPrefix = "logs.imgbuild/"
	LogsFolder           = "imgbuild"
	// LogsEndSuffix is added to the ID for a file that appears when the first is whole. It is empty, or says what has failed.
	LogsEndSuffix = ".end"
	// LogsLife is how long a request lasts after its last change.
	LogsLife = 10 * time.Minute
)

// LogsRequest is the value of such an annotation.
type LogsRequest struct {
	// Units is empty for the whole journal.
	Units  []string `json:"units,omitempty"`
	Lines  int      `json:"lines,omitempty"`
	Follow bool     `json:"follow,omitempty"`
	// State asks for the node's status, addresses and disks in place of its journal.
	State bool `json:"state,omitempty"`
	// Renewals is raised to keep the request alive.
	Renewals int `json:"renewals,omitempty"`
}

// String returns the annotation's value.
func (r LogsRequest) String() string {
	text, _ := json.Marshal(r) // The type holds nothing that could fail.
	return string(text)
}
