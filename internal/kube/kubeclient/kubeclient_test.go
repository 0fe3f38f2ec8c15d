package kubeclient

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"imgbuild/internal/testutil/draintest"
)

func TestListsComeInPages(t *testing.T) {
	server := draintest.Start(t)
	for i := range 1201 {
		server.Nodes = append(server.Nodes, draintest.Node(fmt.Sprint("w", i), corev1.ConditionTrue, metav1.Now()))
	}
	config := &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{CAData: server.CA}}
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		t.Fatal(err)
	}
	client, err := New(config, httpClient)
	if err != nil {
		t.Fatal(err)
	}
	all, err := client.Nodes().List(t.Context(), metav1.ListOptions{})
	if err != nil || len(all.Items) != 1201 || all.Items[1200].Name != "w1200" || all.Continue != "" || server.Unpaged > 0 {
		t.Fatalf("it got %d Nodes with %d whole lists (%v)", len(all.Items), server.Unpaged, err)
	}
	page, err := client.Nodes().List(t.Context(), metav1.ListOptions{Limit: 10})
	if err != nil || len(page.Items) != 10 || page.Continue == "" {
		t.Errorf("a caller that asks for one page got %d Nodes (%v)", len(page.Items), err)
	}
}
