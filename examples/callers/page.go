// A filtered page, over HTTP, with no module:  go run page.go http://127.0.0.1:8080
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"
)

type object = map[string]any

func main() {
	request, err := json.Marshal(object{"query": object{
		"positive": []object{{"key": "king"}},
		"exclude":  []string{"kings"},
		"where":    object{"kind": "word"},
	}})
	if err != nil {
		log.Fatal(err)
	}
	client := http.Client{Timeout: 5 * time.Second}
	url := os.Args[1] + "/tonari.v1.SearchService/MostSimilar"
	response, err := client.Post(url, "application/json", bytes.NewReader(request))
	if err != nil {
		log.Fatal(err)
	}
	defer response.Body.Close()

	var reply struct {
		Code, Message string
		Result        struct {
			Neighbors []struct {
				Key   string
				Score float64
			}
		}
	}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil {
		log.Fatal(err)
	}
	if response.StatusCode != http.StatusOK {
		log.Fatalf("%s: %s", reply.Code, reply.Message)
	}
	for _, neighbor := range reply.Result.Neighbors {
		fmt.Printf("%s\t%v\n", neighbor.Key, neighbor.Score)
	}
}
