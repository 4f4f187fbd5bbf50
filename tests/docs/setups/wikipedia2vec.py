from harness.wikipedia2vec_files import write_model
from tests.samples import clustered, names


def prepare(stack):
    words, titles = ["地球", *names(99)], ["くまもん", "地球科学", "酒", *names(97)]
    vectors = clustered(len(words) + len(titles), 100)
    write_model("jawiki_20180420_100d.pkl", words, titles, {"地学": "地球科学"}, vectors)
