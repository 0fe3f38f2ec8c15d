// Package apilist reads a list from an API server page by page, without the API's types.
package apilist

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// pageSize keeps a page of ordinary objects far below the agent's limit for a reply.
const pageSize = 100

// All returns every item, decoded as T. newRequest makes the request for the list, and is called once for each page.
// A page that is too large for the client is asked for again with fewer items.
func All[T any](ctx context.Context, newRequest func() *rest.Request) ([]T, error) {
	var all []T
	limit, next := pageSize, ""
	for {
		request := newRequest().SetHeader("Accept", "application/json").Param("limit", strconv.Itoa(limit))
		if next != "" {
			request.Param("continue", next)
		}
		result := request.Do(ctx)
		err := result.Error()
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge && limit > 1 {
			limit /= 2
			continue
		} else if err != nil {
			return nil, err
		}
		var page struct {
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []T             `json:"items"`
		}
		body, _ := result.Raw() // Its error is the one above.
		if err := json.Unmarshal(body, &page); err != nil {
			return nil, fmt.Errorf("the API server's list cannot be read: %w", err)
		}
		all = append(all, page.Items...)
		next = page.Metadata.Continue
		if next == "" {
			return all, nil
		}
	}
}
